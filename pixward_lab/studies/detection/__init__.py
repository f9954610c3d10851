"""The studies of Tian, Yang and Cai (AAAI 2018), and those that extend them."""
