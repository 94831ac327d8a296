/* Prints the nanoseconds that a cache line takes between the first two cores and back. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

enum { ROUNDS = 5, TRIPS = 4000 };
static cpu_set_t allowed;
static atomic_int ball;

static void bind_to(int nth) {
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && nth-- == 0) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void play(int side) {
    for (int trip = 0; trip < TRIPS; trip++) {
        while (ball != side) {}
        ball = !side;
    }
}

static void *partner(void *unused) {
    bind_to(1);
    for (int round = 0; round < ROUNDS; round++) play(1);
    return unused;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (CPU_COUNT(&allowed) < 2) return fputs("the benchmarks need two cores\n", stderr), 1;
    pthread_t thread;
    pthread_create(&thread, NULL, partner, NULL);
    bind_to(0);
    double least = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        play(0);
        double time = now() - start;
        if (time < least) least = time;
    }
    printf("%.1f\n", least / TRIPS);
    return pthread_join(thread, NULL);
}
