"""One question a module, each answered by one typed result."""
