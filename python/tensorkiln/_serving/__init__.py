"""An engine behind the Open Inference protocol: parsing, checking, batching and counting. Nothing here needs Ray."""
