#!/bin/sh
# Runs one case of test_nfs.py in its virtual machine, where /a, /b and /c are three hosts' mounts of
# /export. `on HOST COMMAND...` runs a command with that host's mount at /shared.
set -e
export KVTRAIN_SECRET=0123456789abcdef KVTRAIN_TIMEOUT=60
name=$1
export KVTRAIN_JOB_DIR="/shared/$name"
yes '1 1:1
0 2:1' | head -n 64 >/data.libsvm

train() { on "$1" kvtrain train --train /data.libsvm --epochs 2 --checkpoint-every 1; }

# After this, b and c know the name as absent.
miss() { test ! -e "/b/$1" && test ! -e "/c/$1"; }

start_scheduler() {
  on a kvtrain scheduler --workers 1 --servers 1 --partitions 2 &
  scheduler=$!
  until KVTRAIN_SCHEDULER=$(grep -s 127.0.0.1 "/export/$name/scheduler.address"); do
    kill -0 $scheduler
    sleep 0.2
  done
}

case $name in
  a_new_file_is_unseen)
    miss probe
    touch /a/probe
    miss probe
    ;;
  status_finds_the_scheduler)
    miss "$name"
    start_scheduler
    on b kvtrain status
    kill $scheduler
    ;;
  a_second_job_is_refused)
    start_scheduler
    train b 2>&1 | grep "another job is running in"
    kill $scheduler
    ;;
  a_server_saves_in_a_new_folder)
    start_scheduler
    export KVTRAIN_SCHEDULER
    miss "$name/checkpoints"
    on b kvtrain server &
    train a
    wait $scheduler
    on c kvtrain checkpoint verify "$KVTRAIN_JOB_DIR/checkpoints"
    ;;
  a_replaced_file_is_read_whole)
    mkdir "/a/$name"
    echo old:1 >"/a/$name/scheduler.address"
    grep old "/b/$name/scheduler.address"
    start_scheduler
    on b kvtrain status
    kill $scheduler
    ;;
  an_agent_sees_the_job_folder)
    miss "$name"
    echo 127.0.0.1 >/hosts
    on a kvtrain launch -n 1 -H /hosts --partitions 2 -- kvtrain train --train /data.libsvm --epochs 1
    ;;
  *) exit 2 ;;
esac
