"""What runs a traced function. Each backend has `empty`, `map` and `launch`: see base.py."""
