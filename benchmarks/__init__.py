"""Measurements of tracesink beside its limit and its peers. They need Linux and a C compiler."""
