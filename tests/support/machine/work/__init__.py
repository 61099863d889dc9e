"""Random days of work in one repository, shared by a person and real sayso processes."""
