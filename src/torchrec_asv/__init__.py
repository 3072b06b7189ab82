"""Continuous benchmarking for TorchRec and FBGEMM on airspeed velocity."""
