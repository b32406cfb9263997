"""The Rust that ends each guide compiles against Burn 0.22."""

import re

from conformance.live import build, require_burn
from support import ROOT

RUST = re.compile(r"^```rust\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_rust_of_the_guides_compiles(tmp_path, monkeypatch):
    require_burn("0.22")
    pages = sorted((ROOT / "docs" / "guides").glob("*.md"))
    blocks = {page.stem: code for page in pages if (code := RUST.findall(page.read_text()))}
    assert blocks.keys() >= {"port", "shrink", "upgrade"}
    source = tmp_path / "guides.rs"
    source.write_text(
        "".join(f"mod {name} {{\n{''.join(code)}}}\n" for name, code in blocks.items())
    )
    monkeypatch.setenv("BURNSTORE_GUIDES", str(source))
    assert build("0.22", "guides").exists()
