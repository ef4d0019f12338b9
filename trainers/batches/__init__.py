"""From a data set to training batches: sampling, decoding and augmentation."""
