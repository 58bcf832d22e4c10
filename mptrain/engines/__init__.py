"""Engines run blocks of a graph. The block loop knows only `engine.Engine`."""
