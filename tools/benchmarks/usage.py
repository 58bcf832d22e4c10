"""Run a command, and print its seconds, its CPU seconds and its peak resident megabytes."""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    # macOS counts bytes, and Linux kilobytes.
    peak_bytes = usage.ru_maxrss if sys.platform == "darwin" else usage.ru_maxrss * 1024
    print(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
    sys.exit(status)
