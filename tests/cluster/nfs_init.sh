#!/bin/sh
# Process 1 of the virtual machine of test_nfs.py. It serves a folder to itself over NFS, mounts it
# once for each of the hosts a, b and c, and runs the cases.
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mkdir -p /export /shared /tmp /var/lib/nfs/v4recovery
mount -t tmpfs tmpfs /export
ip link set lo up
for module in /modules/*; do insmod "$module"; done
# The server sees one client, so it would not recall a delegation for another mount.
echo 0 >/proc/sys/fs/leases-enable

# These are the answers that rpc.mountd would give the kernel.
never=2147483647
echo "nfsd 127.0.0.1 $never all" >/proc/net/rpc/auth.unix.ip/channel
echo "0 $never 0" >/proc/net/rpc/auth.unix.gid/channel
# The flags are fsid and no_subtree_check.
echo "all /export $never $((0x2400)) 65534 65534 0" >/proc/net/rpc/nfsd.export/channel
printf '%s\n' "all 1 \\x00000000 $never /export" >/proc/net/rpc/nfsd.fh/channel
mount -t nfsd nfsd /proc/fs/nfsd
echo -3 >/proc/fs/nfsd/versions
echo tcp 2049 >/proc/fs/nfsd/portlist
echo 4 >/proc/fs/nfsd/threads
echo Y >/proc/fs/nfsd/v4_end_grace

# Each mount has its own cache, which outlasts the test.
for host in a b c; do
  mkdir /$host
  mount -t nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache,actimeo=3600 127.0.0.1:/ /$host
done

while read -r name; do
  /cases.sh "$name" </dev/null
  echo "$name ended with $?"
done </cases
poweroff -f
