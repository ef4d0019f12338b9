"""Reading and writing files, for every package: tables, lists, atomic writes and progress."""
