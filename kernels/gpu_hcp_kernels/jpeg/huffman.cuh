// Reads the Huffman codes of one block of 8 x 8 coefficients.

#define LOOKUP_BITS 10
#define SIXTEEN_ZEROS 0xF0

// Reads a scan from any bit on. It loads up to three words beyond its position.
struct BitReader {
    const unsigned* next_word;
    uint64 window;  // The next `held` bits are at its top.
    unsigned spare;
    int held, position;

    __device__ BitReader(const unsigned* words, int start) : next_word(words + start / 32 + 3), position(start) {
        window = ((uint64)next_word[-3] << 32 | next_word[-2]) << start % 32;
        held = 64 - start % 32, spare = next_word[-1];
    }

    __device__ unsigned next_32_bits() const { return window >> 32; }

    __device__ void skip(int bits) {
        window <<= bits, held -= bits, position += bits;
        if (held < 32) window |= (uint64)spare << (32 - held), held += 32, spare = *next_word++;
    }
};

// A decoded Huffman code. The symbol's low half says how many bits of a value follow the code.
struct Code {
    unsigned short packed;  // The symbol, the length from bit 8 on, and bit 15 if the table has no such code.

    __device__ int symbol() const { return packed & 255; }
    __device__ int length() const { return packed >> 8 & 31; }
    __device__ int value_bits() const { return packed & 15; }
    __device__ bool is_valid() const { return packed < 1 << 15; }

    // Returns the value that follows the code in `bits`. One that starts with a zero bit is negative.
    __device__ int value(unsigned bits) const {
        int range = 1 << value_bits(), raw = bits << length() >> 1 >> (31 - value_bits());
        return 2 * raw < range ? raw - range + 1 : raw;
    }
};

struct HuffmanTable {
    Code short_codes[1 << LOOKUP_BITS];  // By the next bits. It is 0 where they start no code that short.
    int limits[17];                      // 16 bits start with a code of at most length i if they are below limits[i].
    int offsets[17];                     // What turns a code of length i into the index of its symbol.
    uint8 symbols[256];

    // All the block's threads call this. `stored` is the table as the file has it.
    __device__ void build(const uint8* stored) {
        EACH(i, 256) symbols[i] = stored[16 + i];
        if (threadIdx.x == 0) {
            for (int length = 1, code = 0, index = 0; length <= 16; length++, code *= 2) {
                offsets[length] = index - code;
                index += stored[length - 1], code += stored[length - 1];
                limits[length] = code << (16 - length);
            }
        }
        __syncthreads();
        EACH(i, 1 << LOOKUP_BITS) {
            Code code = search(i << (16 - LOOKUP_BITS), 1);
            short_codes[i] = code.length() <= LOOKUP_BITS ? code : Code{0};
        }
    }

    __device__ Code search(int sixteen_bits, int shortest) const {
        int length = shortest;
#pragma unroll
        for (int i = shortest; i <= 16; i++) length += sixteen_bits >= limits[i];
        if (length > 16) return {1 << 15 | 16 << 8};
        return {(unsigned short)(length << 8 | symbols[(sixteen_bits >> (16 - length)) + offsets[length]])};
    }

    __device__ Code decode(unsigned bits) const {
        Code code = short_codes[bits >> (32 - LOOKUP_BITS)];
        return code.packed ? code : search(bits >> 16, LOOKUP_BITS + 1);
    }
};

// Reads a block with its DC and AC `tables`, and returns whether it is valid. It sets the `difference` from the last DC
// coefficient. If there are `coefficients`, the AC ones that are not zero go there, THREADS apart and in zigzag order.
__device__ inline bool read_block(BitReader& reader, const HuffmanTable* tables, int& difference, int16* coefficients) {
    Code code = tables[0].decode(reader.next_32_bits());
    difference = code.value(reader.next_32_bits());
    reader.skip(code.length() + code.value_bits());
    bool is_valid = code.is_valid();
    int index = 0;
    while (index < 63) {
        unsigned bits = reader.next_32_bits();
        code = tables[1].decode(bits);
        reader.skip(code.length() + code.value_bits());
        if (!code.value_bits() && code.symbol() != SIXTEEN_ZEROS) break;
        index += 1 + code.symbol() / 16;
        if (coefficients && index < 64) coefficients[index * THREADS] = code.value(bits);
    }
    return is_valid && (index == 63 || (index < 63 && code.is_valid() && code.symbol() == 0));
}
