"""The public ops: argument checks, backend choice, autograd and work counts, each written once."""
