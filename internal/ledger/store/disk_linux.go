package store

import "syscall"

func getDiskSpace(dir string) (free, total int64, err error) {
	var disk syscall.Statfs_t
	if err = syscall.Statfs(dir, &disk); err == nil && disk.Blocks == 0 {
		// Some file systems report no size.
		err = syscall.ENOTSUP
	}
	return int64(disk.Bavail) * disk.Bsize, int64(disk.Blocks) * disk.Bsize, err
}
