"""All that burnstore knows of PyTorch's names and layout. It never needs torch itself.

    importing:   a proposer (by_name, matching or plan_file)  ->  Port  ->  checks  ->  a Plan
    exporting:   recipes (remembered, or from a torch model or the structure)  ->  undoing

Both directions go by the same evidence, in one order of trust: the user's rules, a schema or a live
module, shapes, siblings and config.json, and last of all names.
"""
