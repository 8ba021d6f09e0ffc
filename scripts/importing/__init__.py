"""Finds the files that `cacheprof import` is given, and reads each by what it holds."""
