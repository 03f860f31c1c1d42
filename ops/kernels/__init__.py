"""One file for each family of operators. Every module here is loaded by the catalog."""
