"""The ten rows that matter most, whether burnstore wins them or not."""

HEADLINES = [
    ("`burnstore convert` of `.mpk` to `.bpk`", "`cp`, then `sync`"),
    ("`burnstore convert --dtype f16` of `.mpk` to `.bpk`", "a msgpack + NumPy + cbor2 script"),
    ("`load` of `.bpk`", "`safetensors.numpy`"),
    ("`load` of `.bpk`, one core, no huge pages", "`safetensors.numpy`"),
    ("`load` of `.bpk`, full precision, 64 MiB", "Burn 0.22"),
    ("`save` of `.bpk`, full precision, 64 MiB, durably", "Burn 0.22"),
    ("Inflating Burn's f32, one core", "ISA-L"),
    ("`load` of Burn's f16 `.mpk.gz`, two cores", "ISA-L, only inflating"),
    ("`load` of 100,000 tiny tensors, `.bpk`", "`safetensors.numpy`"),
    ("`save` of 100,000 tiny tensors, `.bpk`", "`safetensors.numpy`"),
]


def headline_rows(rows):
    return [row for key in HEADLINES for row in rows if (row.job, row.peer) == key]
