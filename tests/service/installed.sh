#!/bin/bash
# What scripts/test-deb runs in its virtual machine: the package's life under systemd, from install to purge.
set -Eeuo pipefail
exec >/dev/ttyS1 2>&1
export PATH=/usr/sbin:/usr/bin SYSTEMD_PAGER='' SYSTEMD_COLORS=0
cd /check
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -n 40 -u etd.service -u etd.socket' ERR

# Its errors go through a pipe, or it would draw its progress on the serial port.
compare() { setpriv --reuid=nobody --regid=nogroup --clear-groups etctl compare "$@" 2>&1 >/dev/null | cat; }
classifies() { compare "${1:-digits/model.pte}" digits/0.in0.npy --expect digits/0.out0.npy "${@:2}"; }
fails() { ! "$@" &>/dev/null; }
property() { systemctl show -P "$1" etd.service; }
status_has() { [[ $(etctl status --json) == *"$1"* ]]; }
logged() { [[ $(journalctl -u etd.service) == *"$1"* ]]; }
restarted() { [[ $(property NRestarts) == "$1" && $(property ActiveState) == active ]]; }
eventually() {
    for _ in {1..90}; do
        if "$@"; then return; fi
        sleep 1
    done
    return 1
}

echo "Installing starts the socket, and the first client starts the service"
dpkg -i etd.deb >/dev/null
systemctl -q is-active etd.socket
fails systemctl is-active etd.service
classifies
[[ $(stat -c %U "/proc/$(property MainPID)") == etd ]]

echo "Workers confine themselves inside the unit's hardening"
status_has '"sandbox":true'
status_has '"landlock":true'
systemd-analyze verify --man=no etd.service etd.socket
systemd-analyze security --threshold=20 etd.service | tail -n 1

echo "The xnnpack and vulkan plugins work there, and the driver gets its cache"
classifies digits/model.pte --backend xnnpack
compare products/model.pte products/0.in?.npy --backend vulkan --strict
[[ -n $(find /var/cache/etd -type f) ]]

echo "A reload takes a good configuration, and refuses a bad one"
echo '{"models": {"digits": {"path": "/check/digits/model.pte", "preload": true}}}' >/etc/etd/etd.json
systemctl reload etd.service
eventually logged "reloaded the configuration"
classifies @digits
cp /etc/etd/etd.json good.json
echo '{"modles": {}}' >/etc/etd/etd.json
fails systemctl reload etd.service
eventually logged modles
classifies @digits
cp good.json /etc/etd/etd.json

echo "The service outlives its workers"
daemon=$(property MainPID)
grep -vx "$daemon" "/sys/fs/cgroup$(property ControlGroup)/cgroup.procs" | while read -r worker; do
    kill -KILL "$worker"
done
eventually logged "killed by signal 9"
classifies @digits

echo "The watchdog leaves a live daemon alone, and replaces one that hangs or dies"
sleep 35
restarted 0
kill -STOP "$daemon"
eventually restarted 1
classifies @digits
kill -KILL "$(property MainPID)"
eventually restarted 2
classifies @digits

echo "An upgrade restarts the service, and keeps the configuration"
daemon=$(property MainPID)
dpkg -i etd.deb >/dev/null
[[ $(property MainPID) != "$daemon" ]]
classifies @digits

echo "It stops cleanly, and a client starts it again"
systemctl stop etd.service 2>/dev/null
[[ $(property Result) == success ]]
classifies @digits

echo "Purging leaves nothing running or stored"
systemctl -q enable etd.service
dpkg --purge etd >/dev/null
fails systemctl is-active etd.socket etd.service
[[ ! -e /etc/etd && ! -e /var/cache/etd && -z $(find /etc/systemd -name 'etd.*') ]]
echo "The service passed"
