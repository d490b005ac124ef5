// Reads a run of a scan's blocks, either to count them or to write their samples.

// Where a block starts: its bit in the scan, and its number within its MCU.
struct Cursor {
    int position, block;

    __device__ bool operator==(Cursor other) const { return position == other.position && block == other.block; }
};

// What some blocks add up to.
struct Totals {
    unsigned blocks : 31;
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
    HuffmanTable (*tables)[2];
    int16* coefficients = nullptr;
    uint8* samples = nullptr;

    // All the block's threads call this before they read.
    __device__ void build_tables() const {
        for (int i = 0; i < 4; i++) tables[i / 2][i % 2].build(header.huffman[i / 2][i % 2]);
        __syncthreads();
    }

    // Returns the bit at which one of the file's segments begins. Those beyond the scan's end are empty.
    __device__ int segment_start(int segment) const {
        int size = ends[layout.intervals - 1], segments = layout.chunks * THREADS;
        return min(segment * max((size + segments - 1) / segments, MIN_SEGMENT_BITS), size);
    }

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
                // A fault in another thread's blocks can put this thread's numbers out of step with its components.
                if (number % unit_blocks != cursor.block || !write_block(number, component, dc)) return false;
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
