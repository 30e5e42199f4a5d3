"""The input pipeline: dataset readers, the decoded-image cache, splitting, batch loading and augmentation."""
