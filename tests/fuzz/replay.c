/* Stands in for libFuzzer in ordinary builds: gives the target the files that its arguments match, and
 * reports in TAP. */
#include <fcntl.h>
#include <glob.h>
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
    glob_t found = {0};
    for (int i = 1; i < argc; i++)
        (void)glob(argv[i], i > 1 ? GLOB_APPEND : 0, NULL, &found);
    if (!found.gl_pathc) {
        puts("Bail out! nothing to replay");
        return EXIT_FAILURE;
    }
    printf("1..%zu\n", found.gl_pathc);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        printf("# %s\n", found.gl_pathv[i]);
        fflush(stdout);
        replay(found.gl_pathv[i]);
        printf("ok %zu\n", i + 1);
    }
    globfree(&found);
    return 0;
}
