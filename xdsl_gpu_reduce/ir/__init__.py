"""Facts about IR that every part shares: control-flow graphs, types, and what each op is."""
