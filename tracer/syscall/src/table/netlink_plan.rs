//! The plan for the data on a socket. It copies up to the limit of `-s`, or more for a netlink
//! socket.

use linux_raw_sys::netlink::{NLMSG_ERROR, NLMSG_MIN_TYPE};
use rtrace_ebpf::plan::{IS_NETLINK, op};

use super::{
    netlink::{HEADER_SIZE, TYPED_SIZE},
    vocabulary::*,
};

/// Captures data sent or received through the socket in the first argument.
pub fn plan_data(compiler: &mut Compiler, address: Register, len: Register) {
    compiler.scoped(|compiler| compiler.copy_data(address, len));
    if compiler.detail.bytes() == 0 {
        return;
    }
    compiler.scoped(|compiler| {
        // Most data does not start with its own length, and then the descriptor is not looked up.
        let least = HEADER_SIZE as u64;
        let mut exits = vec![compiler.jump_if(op::JUMP_IF_BELOW, len, least)];
        let scratch = compiler.load(address, 0, 4);
        exits.push(compiler.jump_on(op::JUMP_IF_BELOW, len, scratch, 0));
        exits.push(compiler.jump_if(op::JUMP_IF_BELOW, scratch, least));
        // Other data can look like a netlink message, and must not be copied beyond `-s`.
        compiler.describe_and_set(0, IS_NETLINK, scratch, 0);
        exits.push(compiler.jump_if(op::JUMP_UNLESS_EQUAL, scratch, 0));
        plan_messages(compiler, address, len);
        exits.into_iter().for_each(|exit| compiler.land(exit));
    });
}

/// Captures the start of each message, and the whole messages if the first has a type that rtrace
/// may decode.
fn plan_messages(compiler: &mut Compiler, address: Register, len: Register) {
    let most = compiler.detail.elements();
    compiler.records(
        address,
        len,
        (4, HEADER_SIZE),
        most,
        |compiler, message, size| {
            compiler.copy(
                message,
                size,
                HEADER_SIZE + TYPED_SIZE + compiler.detail.bytes(),
            );
            let mut done = vec![compiler.jump_on(op::JUMP_UNLESS_EQUAL, message, address, 0)];
            // Check that the type is below 128, and that no undefined flag is set.
            let kind = compiler.load(message, 4, 4);
            compiler.apply(op::AND, kind, 0xf0c0_ff80);
            done.push(compiler.jump_if(op::JUMP_UNLESS_EQUAL, kind, 0));
            compiler.load_into(kind, message, 4, 2);
            let error = compiler.jump_if(op::JUMP_IF_EQUAL, kind, NLMSG_ERROR.into());
            done.push(compiler.jump_if(op::JUMP_IF_BELOW, kind, NLMSG_MIN_TYPE.into()));
            compiler.land(error);
            compiler.copy(address, len, limits::RECORDS);
            done.into_iter().for_each(|jump| compiler.land(jump));
        },
    );
}
