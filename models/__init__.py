"""Networks, trainers and filters: arrays in, arrays out."""
