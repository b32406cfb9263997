"""All that burnstore knows of PyTorch's names and layout. It makes plans, and never needs torch.

Both directions go by the same evidence, in one order of trust: the user's rules, a schema or a live
module, shapes, siblings and config.json, and last of all names.
"""
