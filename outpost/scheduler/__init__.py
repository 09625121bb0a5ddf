"""The publisher: one job for each slot, from any number of replicas."""
