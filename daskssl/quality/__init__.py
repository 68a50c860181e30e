"""How good a result is, why a row got its label, and what to do next."""
