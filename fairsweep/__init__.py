"""fairsweep's public Python interface."""
