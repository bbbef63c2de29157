/* The NPUs' commands, as Vela's interface definitions number them.
 *
 * A command is a 16-bit code and a 16-bit parameter; with bit 14 of the code set, a 32-bit payload follows.
 * A few commands act. The others set the register that bears their code, which then keeps its value. */
#ifndef ETHOSU_COMMANDS_H
#define ETHOSU_COMMANDS_H

enum {
    NPU_HAS_PAYLOAD = 0x4000,

    NPU_OP_STOP = 0x00,
    NPU_OP_IRQ = 0x01,
    NPU_OP_CONV = 0x02,
    NPU_OP_DEPTHWISE = 0x03,
    NPU_OP_POOL = 0x05,
    NPU_OP_ELEMENTWISE = 0x06,
    NPU_OP_RESIZE = 0x07,
    NPU_OP_DMA_START = 0x10,
    NPU_OP_DMA_WAIT = 0x11,
    NPU_OP_KERNEL_WAIT = 0x12,
    NPU_OP_PMU_MASK = 0x13,
    NPU_OP_BRANCH = 0x4100,

    /* The three feature maps have the same registers, at these distances from their first ones. */
    NPU_IFM = 0x00,
    NPU_OFM = 0x10,
    NPU_IFM2 = 0x80,
    NPU_MAP_WIDTH0_M1 = 0x10a,
    NPU_MAP_HEIGHT0_M1 = 0x10b,
    NPU_MAP_HEIGHT1_M1 = 0x10c,
    NPU_MAP_REGION = 0x10f,
    NPU_MAP_BASE0 = 0x4000,
    NPU_MAP_STRIDE_X = 0x4004,
    NPU_MAP_STRIDE_Y = 0x4005,
    NPU_MAP_STRIDE_C = 0x4006,

    NPU_IFM_PAD_TOP = 0x100,
    NPU_IFM_PAD_LEFT = 0x101,
    NPU_IFM_PAD_RIGHT = 0x102,
    NPU_IFM_PAD_BOTTOM = 0x103,
    NPU_IFM_DEPTH_M1 = 0x104,
    NPU_IFM_PRECISION = 0x105,
    NPU_IFM_UPSCALE = 0x107,
    NPU_IFM_ZERO_POINT = 0x109,
    NPU_OFM_WIDTH_M1 = 0x111,
    NPU_OFM_HEIGHT_M1 = 0x112,
    NPU_OFM_DEPTH_M1 = 0x113,
    NPU_OFM_PRECISION = 0x114,
    NPU_OFM_BLK_DEPTH_M1 = 0x117,
    NPU_OFM_ZERO_POINT = 0x118,
    NPU_KERNEL_WIDTH_M1 = 0x120,
    NPU_KERNEL_HEIGHT_M1 = 0x121,
    NPU_KERNEL_STRIDE = 0x122,
    NPU_ACC_FORMAT = 0x124,
    NPU_ACTIVATION = 0x125,
    NPU_ACTIVATION_MIN = 0x126,
    NPU_ACTIVATION_MAX = 0x127,
    NPU_WEIGHT_REGION = 0x128,
    NPU_SCALE_REGION = 0x129,
    NPU_DMA_SRC_REGION = 0x130,
    NPU_DMA_DST_REGION = 0x131,
    NPU_DMA_SIZE0 = 0x132,
    NPU_DMA_SIZE1 = 0x133,
    NPU_IFM2_BROADCAST = 0x180,
    NPU_WEIGHT_BASE = 0x4020, /* each base is followed by its length */
    NPU_SCALE_BASE = 0x4022,
    NPU_OFM_SCALE = 0x4024,
    NPU_IFM_SCALE = 0x4025,  /* OPA_SCALE before the U85 */
    NPU_IFM2_SCALE = 0x4026, /* OPB_SCALE before the U85 */
    NPU_DMA_SRC = 0x4030,
    NPU_DMA_DST = 0x4031,
    NPU_DMA_LEN = 0x4032,
    NPU_WEIGHT1_BASE = 0x4090,

    /* The U55 and U65 only. */
    U55_PARALLEL_MODE = 0x123,
    U55_IFM2_SCALAR = 0x181,
    U55_DMA_SKIP0 = 0x4033,
    U55_DMA_SKIP1 = 0x4034,
    U55_SCALE1_BASE = 0x4092,

    /* The U85 only. Each register of RESIZE for X is followed by the one for Y. */
    U85_IFM_BROADCAST = 0x108,
    U85_RESIZE_X_SCALE_N_M1 = 0x12a,
    U85_RESIZE_X_OFFSET = 0x12c,
    U85_WEIGHT_FORMAT = 0x12e,
    U85_DMA_IDX_REGION = 0x134,
    U85_OP_SCALAR = 0x4027,
    U85_DMA_SRC_STRIDE0 = 0x4033,
    U85_DMA_DST_STRIDE0 = 0x4035,
    U85_DMA_IDX = 0x4037,
    U85_DMA_IDX_MAX = 0x4038,
    U85_DMA_IDX_SKIP1 = 0x4039,
    U85_RESIZE_X_STEP = 0x4096,
};

/* The parameters of NPU_OP_POOL, NPU_OP_ELEMENTWISE and NPU_OP_RESIZE. */
enum {
    NPU_POOL_MAX,
    NPU_POOL_AVERAGE,
    NPU_POOL_REDUCE_SUM,
    NPU_POOL_SUM, /* from here on, the U85 only */
    NPU_POOL_NONE,
    NPU_POOL_MIN,
    NPU_POOL_ARGMAX_X,
    NPU_POOL_ARGMAX_Y,
};

enum {
    NPU_MUL,
    NPU_ADD,
    NPU_SUB,
    NPU_MIN,
    NPU_MAX,
    NPU_LRELU,
    NPU_ABS,
    NPU_CLZ,
    NPU_SHR,
    NPU_SHL,
    NPU_LSR, /* from here on, the U85 only */
    NPU_DIV,
    NPU_CMP_EQ = 16,
    NPU_CMP_NE,
    NPU_CMP_GE,
    NPU_CMP_GT,
    NPU_AND = 33,
    NPU_OR,
    NPU_XOR,
    NPU_NOT,
    NPU_AND_NOT = 42,
};

enum { NPU_RESIZE_BILINEAR, NPU_RESIZE_REPLICATE, NPU_RESIZE_NEAREST };

#endif
