#!/usr/bin/env bash
# Makes a TPU slice, installs tlm-jax, checks the slice, trains, and deletes the slice whatever happens.
# After a preemption it makes another, and the job continues from its last checkpoint.
#
#   tools/train_on_tpu.sh --zone ZONE --type v5litepod-16 --runtime v2-alpha-tpuv5-lite \
#       --source git+REPOSITORY_URL --workdir gs://BUCKET/run [--spot] [--tries 10] [--pause 60] \
#       -- --config tpu --config.records=gs://BUCKET/records
#
# What follows `--` goes to the main job. --tries is the most slices to make, and --pause the
# seconds to wait before a step is tried again.
set -uo pipefail

fail() {
    echo "error: $1" >&2
    exit "${2:-2}"
}

zone='' type='' runtime='' source='' workdir='' tries=10 pause=60 spot=()
while (($#)) && [[ $1 != -- ]]; do
    case $1 in
    --zone | --type | --runtime | --source | --workdir | --tries | --pause)
        (($# > 1)) || fail "$1 needs a value."
        printf -v "${1#--}" %s "$2"
        shift
        ;;
    --spot) spot=(--spot) ;;
    -h | --help) sed -n '2,10s/^# \{0,1\}//p' "$0" && exit ;;
    *) fail "$1 is no flag of this script. Put the job's own flags after --." ;;
    esac
    shift
done
for flag in zone type runtime source workdir; do
    [[ ${!flag} ]] || fail "--$flag is required. See --help."
done
[[ $workdir == gs://* ]] || fail "--workdir must be on gs://, as the slice's disks go with it."
[[ $tries =~ ^[1-9][0-9]*$ && $pause =~ ^[0-9]+$ ]] || fail "--tries and --pause are whole numbers."
(($# > 1)) || fail "Give the job's flags after --, as in: -- --config tpu."
shift
command -v gcloud >/dev/null || fail "gcloud is not installed."

install="pip install --quiet uv && python3 -m uv venv --python 3.12 env &&
    python3 -m uv pip install --python env $(printf %q "tlm-jax[tpu] @ $source")"
check="env/bin/tlm check --workdir $(printf %q "$workdir")"
train="env/bin/python -m tlm_jax.main $(printf '%q ' --workdir "$workdir" "$@")"

name=''  # of the slice, while there may be one. It is new, so no other slice is ever deleted.
child=''

# Bash handles a signal only between commands, unless it is in `wait`.
waiting_for() {
    "$@" &
    child=$!
    wait "$child"
    local status=$?
    child=''
    return "$status"
}

on_slice() {
    waiting_for gcloud compute tpus tpu-vm ssh "$name" --zone "$zone" --worker all --command "$1"
}

# Prints nothing if the slice does not exist, and fails if Google cannot be asked.
state() {
    gcloud compute tpus tpu-vm list --zone "$zone" --filter "name ~ $name\$" --format 'value(state)'
}

delete() {
    local found
    for _ in 1 2 3 4 5 6 7 8 9 10; do  # a slice that is still being made cannot be deleted
        if gcloud compute tpus tpu-vm delete "$name" --zone "$zone" --quiet ||
            { found=$(state) && [[ -z $found ]]; }; then
            name=''
            return 0  # in a trap, a bare return gives the status from before it
        fi
        sleep "$pause"
    done
    return 1
}

finish() {
    local status=$?
    trap '' INT TERM HUP PIPE
    [[ $child ]] && kill "$child" 2>/dev/null
    [[ -z $name ]] || delete || fail "The slice is STILL BILLED. Delete it with:
    gcloud compute tpus tpu-vm delete $name --zone $zone" 3
    exit "$status"
}
trap finish EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 141' PIPE
trap 'exit 143' TERM

# 75 is a stalled host, 143 a stop for maintenance, and 255 a lost connection.
was_interrupted() {
    [[ $1 == 75 || $1 == 143 || $1 == 255 ]] && return
    waiting_for sleep "$pause"  # the state changes a little after the VMs have gone
    local found
    found=$(state) && [[ $found != READY ]]
}

for ((try = 1; try <= tries; try++)); do
    name="tlm-$(date +%Y%m%d-%H%M%S)-$RANDOM$RANDOM"
    echo "Making the slice $name, on try $try of $tries." >&2
    if waiting_for gcloud compute tpus tpu-vm create "$name" --zone "$zone" \
        --accelerator-type "$type" --version "$runtime" ${spot[@]+"${spot[@]}"}; then
        on_slice "$install" && on_slice "$check" && on_slice "$train" && exit
        status=$?
        was_interrupted "$status" || fail "The job failed, and its slice had not been preempted." 1
    elif ((try == 1)); then
        fail "The slice could not be made." 1
    else
        waiting_for sleep "$pause"  # the zone has had one, and may again
    fi
    delete || exit 3
done
fail "The job has not ended on $tries slices. Run this again to continue it." 1
