collect_ignore = ["cases"]
