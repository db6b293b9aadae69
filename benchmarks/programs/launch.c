/* Runs a program, and then prints its microseconds from start to first output and its peak resident KiB.
 * A child starts with its parent's peak, so the parent must be as small as this. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    int ends[2], status;
    char text[4096];
    struct rusage usage;
    if (argc < 2 || pipe(ends) != 0) return 2;

    const double start = microseconds();
    if (vfork() == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execv(argv[1], argv + 1);
        _exit(127);
    }
    close(ends[1]);
    const ssize_t bytes = read(ends[0], text, sizeof text);
    const double answered = microseconds();
    if (wait4(-1, &status, 0, &usage) < 0 || status != 0 || bytes <= 0) return 2;
    printf("%.*s%g %ld\n", (int)bytes, text, answered - start, usage.ru_maxrss);
    return 0;
}
