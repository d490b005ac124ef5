// Decodes a scan with many threads, although a Huffman code's start is known only from the code before it.
//
// The scan is cut into a segment for each thread. A decoder that starts at a wrong bit soon falls into step with the
// true codes, which is called self-synchronisation (Weissenberger and Schmidt, 2021). So each thread starts a little
// early, to guess where its segment's first block is, and reads its blocks. A thread whose guess differs from where its
// predecessor ended reads again from there, until all agree. The first thread's start is certain, so all are then right.
// A last pass knows each block's number and DC prediction, checks every code, and writes the samples.

// Where a block starts: its bit in the scan, and its number within its MCU.
struct Cursor {
    int position, block;

    __device__ bool operator!=(Cursor other) const { return position != other.position || block != other.block; }
};

// What some blocks add up to.
struct Totals {
    int blocks : 31;
    unsigned has_restarted : 1;
    unsigned luma, cb, cr;  // The DC differences since the last restart. Those of a wrong guess may wrap around.

    __device__ int add_dc(int component, int difference) {
        return component == 0 ? luma += difference : component == 1 ? cb += difference : cr += difference;
    }

    __device__ void restart() { has_restarted = true, luma = cb = cr = 0; }

    __device__ void add(Totals later) {
        if (later.has_restarted) restart();
        blocks += later.blocks, luma += later.luma, cb += later.cb, cr += later.cr;
    }
};

// One thread's access to a file's scan.
struct Scan {
    const Header& header;
    const Layout& layout;
    const unsigned* words;
    const int* ends;
    const HuffmanTable (*tables)[2];
    int16* coefficients;
    uint8* samples;

    // Returns the restart interval that a bit is in.
    __device__ int interval_at(int position) const {
        int low = 0, high = layout.intervals - 1;
        while (low < high) {
            int middle = (low + high) / 2;
            if (ends[middle] > position) high = middle;
            else low = middle + 1;
        }
        return low;
    }

    // Writes the samples of the scan's block `number`. Returns whether its values are within the limits.
    __device__ bool write_block(int number, int component, int dc) const {
        const Plane& plane = layout.planes[component];
        int across = header.sampling[component].across, down = header.sampling[component].down;
        int unit = number / layout.unit_blocks, block = number % layout.unit_blocks - plane.first_block;
        int x = unit % layout.units_across * across + block % across, y = unit / layout.units_across * down + block / across;
        uint8* out = samples + plane.start + (y * plane.pitch + x) * plane.block_side;
        return write_samples(plane.block_side, dc, coefficients, header.quantisation[component], out, plane.pitch);
    }

    // Reads the blocks that start from `cursor` up to the bit `stop`, adds them to `totals`, and advances the cursor.
    // With `is_final`, `totals` must hold all earlier blocks. They are then written, and it returns false at a fault.
    template <bool is_final>
    __device__ bool read(Cursor& cursor, int stop, Totals& totals) const {
        if (cursor.position >= stop) return true;
        int interval = interval_at(cursor.position), first_cb = layout.planes[1].first_block;
        int first_cr = layout.planes[2].first_block, unit_blocks = layout.unit_blocks, end = ends[interval];
        BitReader reader(words, cursor.position);
        while (reader.position < stop) {
            int component = (cursor.block >= first_cb) + (cursor.block >= first_cr), difference;
            bool needs_ac = is_final && layout.planes[component].block_side > 1;
            bool is_valid = read_block(reader, tables[component > 0], difference, needs_ac ? coefficients : nullptr);
            int dc = totals.add_dc(component, difference), number = totals.blocks++, left = end - reader.position;
            // An interval is padded to a whole byte with ones, and no code consists of ones alone.
            bool is_last = left <= 0 || (left < 8 && ~reader.next_32_bits() >> (32 - left) == 0);
            if (is_final) {
                int first = interval * layout.interval_blocks, last = min(first + layout.interval_blocks, layout.blocks) - 1;
                if (!is_valid || left < 0 || number < first || number > last || is_last != (number == last)) return false;
                if (!write_block(number, component, dc)) return false;
            }
            cursor.block = is_last || cursor.block + 1 == unit_blocks ? 0 : cursor.block + 1;
            if (is_last) {
                totals.restart();
                reader = BitReader(words, end);
                if (end < stop) end = ends[++interval];
            }
        }
        cursor.position = reader.position;
        return true;
    }
};

// blockIdx.x is the file.
KERNEL(THREADS) decode_scan(
    const uint8* headers, const uint8* layouts, const int* words, const int* ends, uint8* samples, int* refused
) {
    __shared__ HuffmanTable tables[2][2];
    __shared__ int16 coefficients[64][THREADS];
    __shared__ Cursor finishes[THREADS];
    __shared__ Totals totals_before[THREADS];
    if (refused[blockIdx.x]) return;
    const Header& header = ((const Header*)headers)[blockIdx.x];
    const Layout& layout = ((const Layout*)layouts)[blockIdx.x];
    int thread = threadIdx.x;
    for (int i = 0; i < 4; i++) tables[i / 2][i % 2].build(header.huffman[i / 2][i % 2]);
    for (int i = 0; i < 64; i++) coefficients[i][thread] = 0;
    __syncthreads();

    const unsigned* own_words = (const unsigned*)words + layout.words_start;
    Scan scan{header, layout, own_words, ends + layout.ends_start, tables, &coefficients[0][thread], samples};
    int size = scan.ends[layout.intervals - 1], segment = max((size + THREADS - 1) / THREADS, MIN_SEGMENT_BITS);
    int begin = min(thread * segment, size), stop = min(begin + segment, size);
    Cursor start{begin < size ? max(begin - LEAD_BITS, 0) : size, 0};
    Totals totals{};
    scan.read<false>(start, begin, totals);

    bool is_outdated = true;
    for (int round = 0; __syncthreads_or(is_outdated); round++) {
        // If the guesses never fall into step, the rounds amount to one thread reading it all. A CPU does that faster.
        if (round > MIN_ROUNDS && (round - MIN_ROUNDS) * segment > MAX_SERIAL_BITS) {
            refused[blockIdx.x] = 1;
            return;
        }
        if (is_outdated) {
            Cursor cursor = start;
            scan.read<false>(cursor, stop, totals = {});
            finishes[thread] = cursor;
        }
        __syncthreads();
        is_outdated = thread > 0 && finishes[thread - 1] != start;
        if (is_outdated) start = finishes[thread - 1];
    }

    totals_before[thread] = totals;
    __syncthreads();
    if (thread == 0) {
        Totals sum{};
        for (int i = 0; i < THREADS; i++) totals = totals_before[i], totals_before[i] = sum, sum.add(totals);
        if (sum.blocks != layout.blocks) refused[blockIdx.x] = 1;
    }
    __syncthreads();
    if (!scan.read<true>(start, stop, totals = totals_before[thread])) refused[blockIdx.x] = 1;
}
