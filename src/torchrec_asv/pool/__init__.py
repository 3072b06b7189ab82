"""Where jobs run: lanes, their worker processes, the machine's limits, and Dask."""
