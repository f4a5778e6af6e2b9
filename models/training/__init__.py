"""Datasets, augmentation and the training of each stage."""
