"""The web front end. `cacheprof ui` serves it, and `report --html` saves it with its data in one file."""
