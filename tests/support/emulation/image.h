/* What assembler.py makes of PTX, and the stand-in driver loads. cffi reads this file too. */

typedef enum {
    /* integers.c */
    OP_MOV, OP_PACK, OP_UNPACK, OP_SELP, OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_DIV, OP_REM, OP_NEG,
    OP_ABS, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_XOR, OP_NOT, OP_LOP3, OP_SHL, OP_SHR, OP_SHF, OP_BFE,
    OP_BFI, OP_BFIND, OP_BREV, OP_CLZ, OP_POPC, OP_PRMT, OP_DP4A, OP_SETP, OP_CVT,
    /* floats.c */
    OP_FADD, OP_FSUB, OP_FMUL, OP_FFMA, OP_FDIV, OP_FNEG, OP_FABS, OP_FMIN, OP_FMAX, OP_FCOPYSIGN,
    OP_FRCP, OP_FSQRT, OP_FRSQRT, OP_FEX2, OP_FLG2, OP_FSIN, OP_FCOS, OP_FSETP, OP_FCVT,
    /* memory.c */
    OP_LD, OP_ST, OP_ATOM, OP_COPY, OP_CVTA, OP_ISSPACEP, OP_CP_ASYNC, OP_CP_WAIT,
    /* collectives.c. Each waits for the threads that its `members` names. */
    OP_SYNCWARP, OP_SHFL, OP_VOTE, OP_REDUX, OP_LDMATRIX, OP_MMA,
    /* runner.c */
    OP_BRA, OP_CALL, OP_RET, OP_EXIT, OP_TRAP, OP_BAR, OP_ACTIVEMASK
} Op;

typedef enum { UNSIGNED, SIGNED, F16, BF16, F32, F64 } Kind;

typedef struct {
    uint8_t kind, bits; /* of one element; a predicate is unsigned, with one bit */
} Type;

typedef enum { NEAREST, TO_ZERO, DOWNWARD, UPWARD } Rounding;
typedef enum { GENERIC, GLOBAL, SHARED, LOCAL, CONST, PARAM } Space;

/* An allocation's address is the host's. Every other space has a window among generic addresses,
 * with its number in the top byte. The window of GLOBAL holds the module's variables. */
typedef enum { WINDOW_SHIFT = 56 } Window;

/* The values of `how`. For a comparison it is the set of outcomes that give true. */
typedef enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 } Outcome;
typedef enum {
    HOW_LO, HOW_HI, HOW_WIDE, HOW_L, HOW_R, HOW_TO, HOW_SHIFTAMT,
    HOW_UP, HOW_DOWN, HOW_BFLY, HOW_IDX, HOW_ALL, HOW_ANY, HOW_UNI, HOW_BALLOT, HOW_POPC,
    HOW_ADD, HOW_MIN, HOW_MAX, HOW_AND, HOW_OR, HOW_XOR, HOW_EXCH, HOW_CAS, HOW_INC, HOW_DEC
} How;

typedef enum {
    FLAG_FTZ = 1, FLAG_SAT = 2, FLAG_NAN = 4, FLAG_APPROX = 8, FLAG_INTEGRAL = 16, FLAG_CC = 32,
    FLAG_CARRY = 64, FLAG_CLAMP = 128, FLAG_VOLATILE = 256, FLAG_UNLESS = 512, FLAG_TRANS = 1024,
    FLAG_A_BY_COLUMNS = 2048, FLAG_B_BY_ROWS = 4096
} Flag;

/* An operand is a register, or if negative the constant ~operand. These registers come first. */
typedef enum {
    REG_SINK, REG_CARRY, REG_TID, REG_NTID, REG_CTAID, REG_NCTAID, REG_LANEID, REG_WARPID,
    REG_DYNAMIC_SMEM_SIZE, REG_FIRST_FREE
} Register;

typedef struct {
    uint32_t line;
    uint8_t op, how, rounding, space;
    Type type, source;
    uint16_t flags;
    uint16_t count;  /* of elements in a vector or a packed register; ldmatrix's matrices; mma's k */
    int32_t guard;   /* a predicate, or REG_SINK for none */
    int32_t members; /* the mask of a collective */
    /* As written, with vectors flattened. An address is a base and an offset, and comes first. */
    int32_t operands[20];
} Instruction;

typedef struct {
    uint32_t start, size;
} Extent;

typedef struct {
    uint32_t name;      /* where it is in the image */
    uint32_t start;     /* its first instruction */
    uint32_t registers; /* with those of all that it calls */
    uint32_t shared;    /* bytes of static shared memory */
    uint32_t most_threads, exact_threads; /* 0 for any */
    Extent variables[6];                  /* for each Space, a table of Extent */
} Entry;

/* Each Extent here is a table in the image: its offset, and its number of rows. */
typedef struct {
    char magic[8];
    uint32_t size, arch;
    uint32_t dynamic_shared; /* its address */
    Extent entries, code, constants, data, text;
} Image;
