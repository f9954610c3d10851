"""`pixward evaluate`: robust accuracy of a classifier, and protected accuracy of a guard."""
