#!/bin/sh
# A sweep in plain shell: xargs keeps a one-worker run on each core, and collect makes the tables.
#
#     tools/sweep.sh OUT --data PATH [more flags of mptrain train]
#
# RATES, BATCHES and PARALLEL change the grid and the runs at a time. Given again, it skips
# finished runs and resumes the rest. Each run's JSON is a line of OUT/results.jsonl.
set -eu

if [ $# -lt 2 ]; then
    echo "usage: $0 OUT --data PATH [more flags of mptrain train]" >&2
    exit 2
fi
out=$1
shift
mkdir -p "$out"
# The shell replaces this file without asking, so it must be from an earlier sweep.
if [ -s "$out/results.jsonl" ] && grep -qv '^{.*"samples_per_second"' "$out/results.jsonl"; then
    echo "$0: $out/results.jsonl is not from a sweep: move it, or name another folder" >&2
    exit 2
fi

status=0
for lr in ${RATES:-0.01 0.003 0.001}; do
    for batch in ${BATCHES:-16 64}; do
        printf '%s\0' --lr "$lr" --batch-size "$batch" --out "$out/lr-$lr-batch-$batch"
    done
done | xargs -0 -n 6 -P "${PARALLEL:-$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)}" \
    mptrain train --workers 1 --resume --quiet --print-json "$@" >"$out/results.jsonl" || status=1

mptrain collect "$out" --out "$out"
exit $status
