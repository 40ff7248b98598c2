"""ORCAID, DAgger, VIPER and FIPE: which data each fit gets, and which model wins."""
