namespace plugin {
volatile long sink;

void spin(long count) {
    for (long i = 0; i < count; i++) sink = sink + i;
}
} // namespace plugin
