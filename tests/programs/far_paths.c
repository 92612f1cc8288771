// far_paths FOLDER: uses a file below FOLDER/deep whose path is longer than PATH_MAX, and passes an
// overlong path to a syscall. Then it chroots to FOLDER/jail, and uses the files
// FOLDER/jail/etc/secret and FOLDER/jail/other.
#include "fact.h"
#include <sys/stat.h>

static int made(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    must(write(fd, text, strlen(text)) > 0);
    return fd;
}

int main(int argc, char **argv) {
    must(argc == 2 && chdir(argv[1]) == 0);
    char name[251] = "";
    memset(name, 'd', 250);
    must(mkdir("deep", 0700) == 0 && chdir("deep") == 0);
    for (int level = 0; level < 20; level++)
        must(mkdir(name, 0700) == 0 && chdir(name) == 0);
    made("bottom", "deep");
    must(faccessat(AT_FDCWD, "bottom", F_OK, 0) == 0 && unlink("bottom") == 0);
    char slashes[5000] = "";
    memset(slashes, '/', 4500);
    must(faccessat(AT_FDCWD, strcat(slashes, argv[1]), F_OK, 0) == -1 && errno == ENAMETOOLONG);
    for (int level = 0; level < 20; level++)
        must(chdir("..") == 0 && rmdir(name) == 0);

    must(chdir(argv[1]) == 0 && mkdir("jail", 0700) == 0 && mkdir("jail/etc", 0700) == 0);
    must(chroot("jail") == 0 && chdir("/") == 0);
    made("/etc/secret", "jailed");
    made("/other", "other");
    must(faccessat(AT_FDCWD, "/../etc/secret", F_OK, 0) == 0);
    must(faccessat(AT_FDCWD, "etc/secret", F_OK, 0) == 0);
    must(faccessat(AT_FDCWD, "/other", F_OK, 0) == 0);
}
