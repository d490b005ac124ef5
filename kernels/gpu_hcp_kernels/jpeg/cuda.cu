// Decodes a scan with many threads, although a Huffman code's start is known only from the code before it.
//
// A scan is cut into chunks, one for each thread block, and a chunk into a segment for each thread. A decoder that
// starts at a wrong bit soon falls into step with the true codes, which is called self-synchronisation (Weissenberger
// and Schmidt, 2021). So each thread starts a little early, to guess where its segment's first block is, and counts its
// blocks. A thread whose guess differs from where its predecessor finished reads again from there, until all agree.
// The first thread's start is certain, so all are then right. A last pass knows each block's number and DC prediction,
// checks every code, and writes the samples.

// What reading a segment or a whole chunk has found.
struct Reading {
    Cursor start, finish;
    Totals totals;
};

static_assert(sizeof(Reading) == READING_BYTES, "the record's size differs from that in cuda.py");

// blockIdx.x is the chunk, which belongs to files[blockIdx.x]. It makes the chunk's segments agree with each other.
// Blocks cannot wait for each other, so it is launched several times, and from the second on a chunk starts where the
// one before it finished in the last launch.
KERNEL(THREADS) synchronise(
    const uint8* headers, const uint8* layouts, const int* files, const int* words, const int* ends, const int* refused,
    uint8* of_segments, const uint8* of_chunks_before, uint8* of_chunks, int is_first_launch
) {
    __shared__ HuffmanTable tables[2][2];
    __shared__ Reading readings[THREADS];
    int file = files[blockIdx.x], thread = threadIdx.x;
    if (refused[file]) return;
    const Layout& layout = ((const Layout*)layouts)[file];
    const Reading* before = (const Reading*)of_chunks_before + blockIdx.x;
    Reading *chunk = (Reading*)of_chunks + blockIdx.x, *stored = own((Reading*)of_segments, THREADS) + thread;
    int segment = (blockIdx.x - layout.first_chunk) * THREADS + thread;
    if (!is_first_launch && (segment < THREADS || before[-1].finish == before->start)) {
        if (thread == 0) *chunk = *before;
        return;
    }
    const unsigned* own_words = (const unsigned*)words + layout.words_start;
    Scan scan{((const Header*)headers)[file], layout, own_words, ends + layout.ends_start, tables};
    scan.build_tables();

    int begin = scan.segment_start(segment), stop = scan.segment_start(segment + 1);
    Reading reading = is_first_launch ? Reading{{begin < stop ? max(begin - LEAD_BITS, 0) : stop, 0}} : *stored;
    if (is_first_launch) scan.read<false>(reading.start, begin, reading.totals);
    else if (thread == 0) reading.start = before[-1].finish;
    bool is_outdated = is_first_launch || thread == 0;
    do {
        if (is_outdated) scan.read<false>(reading.finish = reading.start, stop, reading.totals = {});
        readings[thread] = reading;
        __syncthreads();
        is_outdated = thread > 0 && !(readings[thread - 1].finish == reading.start);
        if (is_outdated) reading.start = readings[thread - 1].finish;
    } while (__syncthreads_or(is_outdated));

    *stored = reading;
    if (thread > 0) return;
    for (int i = 1; i < THREADS; i++) reading.totals.add(readings[i].totals);
    *chunk = {reading.start, readings[THREADS - 1].finish, reading.totals};
}

// blockIdx.x is the chunk. A file is refused if its chunks still disagree, or if its blocks are not all there and valid.
KERNEL(THREADS) decode_blocks(
    const uint8* headers, const uint8* layouts, const int* files, const int* words, const int* ends, int* refused,
    const uint8* of_segments, const uint8* of_chunks, uint8* samples
) {
    __shared__ HuffmanTable tables[2][2];
    __shared__ int16 coefficients[64][THREADS];
    __shared__ Totals earlier[THREADS];
    int file = files[blockIdx.x], thread = threadIdx.x;
    if (__syncthreads_or(refused[file])) return;  // Another chunk may set it at any time.
    const Layout& layout = ((const Layout*)layouts)[file];
    const unsigned* own_words = (const unsigned*)words + layout.words_start;
    const Header& header = ((const Header*)headers)[file];
    Scan scan{header, layout, own_words, ends + layout.ends_start, tables, &coefficients[0][thread], samples};
    Reading reading = own((const Reading*)of_segments, THREADS)[thread];
    for (int i = 0; i < 64; i++) coefficients[i][thread] = 0;
    earlier[thread] = reading.totals;
    scan.build_tables();

    int chunk = blockIdx.x - layout.first_chunk;
    if (thread == 0) {
        const Reading* chunks = (const Reading*)of_chunks + layout.first_chunk;
        Totals sum{};
        for (int i = 0; i < chunk; i++) sum.add(chunks[i].totals);
        for (int i = 0; i < THREADS; i++) reading.totals = earlier[i], earlier[i] = sum, sum.add(reading.totals);
        if (chunk > 0 && !(chunks[chunk - 1].finish == reading.start)) refused[file] = 1;
        if (chunk == layout.chunks - 1 && sum.blocks != layout.blocks) refused[file] = 1;
    }
    __syncthreads();
    int stop = scan.segment_start(chunk * THREADS + thread + 1);
    if (!scan.read<true>(reading.start, stop, reading.totals = earlier[thread])) refused[file] = 1;
}
