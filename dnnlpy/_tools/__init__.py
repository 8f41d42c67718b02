"""The commands of `python -m dnnlpy`."""
