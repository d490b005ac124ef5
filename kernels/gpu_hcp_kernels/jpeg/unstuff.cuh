// In a scan, the byte 0xFF is followed either by a stuffed zero or by a marker. This kernel removes both, so that the
// Huffman codes can be read from any bit.

#define FIRST_RESTART 0xD0
#define END_OF_IMAGE 0xD9
#define THREAD_BYTES 16

// Returns the sum of `value` over this thread and those before it. `sums` then holds every thread's result.
__device__ inline int running_sum(int value, int* sums) {
    sums[threadIdx.x] = value;
    __syncthreads();
    for (int step = 1; step < TILE_THREADS; step *= 2) {
        if ((int)threadIdx.x >= step) value += sums[threadIdx.x - step];
        __syncthreads();
        sums[threadIdx.x] = value;
        __syncthreads();
    }
    return value;
}

// blockIdx.x is the file. It writes the coded bits to `words`, the first bit highest, and the bit at which each restart
// interval ends to `ends`. The file is refused unless it has just the markers that its header calls for.
KERNEL(TILE_THREADS) unstuff(const uint8* data, const uint8* layouts, int* words, int* ends, int* refused) {
    __shared__ int sums[TILE_THREADS], last_marker;
    const Layout& layout = ((const Layout*)layouts)[blockIdx.x];
    const uint8* scan = data + layout.scan_start;
    uint8* coded = (uint8*)(words + layout.words_start);
    int size = layout.scan_bytes, intervals = layout.intervals, bytes_before = 0, markers_before = 0;
    if (threadIdx.x == 0) last_marker = size;
    __syncthreads();

    for (int tile = 0; tile < size; tile += TILE_THREADS * THREAD_BYTES) {
        // Bit i of `kept` and of `markers` says what this thread's byte i is. `bytes` also has the bytes on both sides.
        int first = tile + threadIdx.x * THREAD_BYTES, bytes[THREAD_BYTES + 2], kept = 0, markers = 0;
#pragma unroll
        for (int i = -1; i <= THREAD_BYTES; i++) bytes[i + 1] = first + i >= 0 && first + i < size ? scan[first + i] : 0;
#pragma unroll
        for (int i = 0; i < THREAD_BYTES; i++) {
            bool is_marker = bytes[i + 1] == 0xFF && bytes[i + 2] != 0;
            kept |= (!is_marker && bytes[i] != 0xFF) << i;
            markers |= is_marker << i;
            if (is_marker && bytes[i + 2] / 8 != FIRST_RESTART / 8) atomicMin(&last_marker, first + i);
        }

        // One sum counts both: the bytes in its low half, and the markers in its high half.
        int counts = __popcll(kept) | __popcll(markers) << 16, earlier = running_sum(counts, sums) - counts;
        int position = bytes_before + (earlier & 0xFFFF), marker = markers_before + (earlier >> 16), last = last_marker;
#pragma unroll
        for (int i = 0; i < THREAD_BYTES; i++) {
            if (first + i > min(last, size - 1)) break;
            if (kept >> i & 1) coded[position++ ^ 3] = bytes[i + 1];  // A word's bytes are little-endian.
            if (markers >> i & 1) {
                int expected = marker == intervals - 1 ? END_OF_IMAGE : FIRST_RESTART + marker % 8;
                if (marker < intervals && bytes[i + 2] == expected) ends[layout.ends_start + marker] = 8 * position;
                else refused[blockIdx.x] = 1;
                marker++;
            }
        }
        if (last < size) return;
        bytes_before += sums[TILE_THREADS - 1] & 0xFFFF, markers_before += sums[TILE_THREADS - 1] >> 16;
        __syncthreads();
    }
    refused[blockIdx.x] = 1;
}
