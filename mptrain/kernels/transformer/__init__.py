"""The kernels of transformers. Only `contract` may be imported outside the compiler process."""
