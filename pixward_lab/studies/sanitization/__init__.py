"""The studies of SUDS (Robinette et al., ECAI 2023), and those that extend them."""
