"""TensorFlow Datasets folders, as a snapshot to read and as a destination to write.

The conversion between features.json and a schema is in the registry package, with the other conversions.
"""
