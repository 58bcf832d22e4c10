"""The engine that lowers a graph to JAX, for GPUs. Import it with `import_extra`."""
