/* Stands in for libFuzzer in ordinary builds: gives the target each file named, and prints its name first. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fuzz.h"

static void replay(const char *path) {
    int fd = open(path, O_RDONLY);
    off_t size = lseek(fd, 0, SEEK_END);
    uint8_t *data =
        size < 0 ? NULL : malloc(size ? (size_t)size : 1); /* exact, so that ASan sees an overrun */
    if (!data || pread(fd, data, (size_t)size, 0) != size) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    close(fd);
    LLVMFuzzerTestOneInput(data, (size_t)size);
    free(data);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        puts(argv[i]);
        fflush(stdout);
        replay(argv[i]);
    }
    return 0;
}
