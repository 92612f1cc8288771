// Uses socket options, control messages, interfaces and route netlink, and prints the expected line
// for each call. It runs in a network namespace of its own.
#include "expect.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#define LO "if_nametoindex(\"lo\")"
#define LOOPBACK "{sa_family=AF_INET, sin_port=htons(0), sin_addr=inet_addr(\"127.0.0.1\")}"

static void interfaces(int udp) {
    expect(ioctl(udp, SIOCSIFFLAGS, edge(struct ifreq, .ifr_name = "lo", .ifr_flags = IFF_UP)),
           "ioctl(%d, SIOCSIFFLAGS, {ifr_name=\"lo\", ifr_flags=IFF_UP})", udp);
    expect(ioctl(udp, SIOCGIFHWADDR, edge(struct ifreq, .ifr_name = "lo")),
           "ioctl(%d, SIOCGIFHWADDR, {ifr_name=\"lo\", ifr_hwaddr={sa_family=ARPHRD_LOOPBACK, sa_data=00:00:00:00:00:00}})", udp);
    struct ifreq list[3];
    expect(ioctl(udp, SIOCGIFCONF, edge(struct ifconf, sizeof list, .ifc_req = list)),
           "ioctl(%d, SIOCGIFCONF, {ifc_len=%zu /* 3 * sizeof(struct ifreq) */ => %zu /* 1 * sizeof(struct ifreq) */, "
           "ifc_buf=[{ifr_name=\"lo\", ifr_addr=" LOOPBACK "}]})", udp, sizeof list, sizeof *list);
}

static void options(int udp) {
    long *wide = edge(long, 1);
    expect(setsockopt(udp, SOL_SOCKET, SO_REUSEADDR, wide, 8), "setsockopt(%d, SOL_SOCKET, SO_REUSEADDR, [1], 8)", udp);
    expect(setsockopt(udp, SOL_SOCKET, SO_LINGER, wide, 7), "setsockopt(%d, SOL_SOCKET, SO_LINGER, %p, 7)", udp, wide);
    expect(getsockopt(udp, SOL_SOCKET, SO_REUSEADDR, wide, edge(socklen_t, 0)), "getsockopt(%d, SOL_SOCKET, SO_REUSEADDR, %p, [0])", udp, wide);
    struct group_req *group = edge(struct group_req, .gr_interface = 1);
    *(struct sockaddr_in *)&group->gr_group = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("224.0.0.9")};
    expect(setsockopt(udp, SOL_IP, MCAST_JOIN_GROUP, group, sizeof *group),
           "setsockopt(%d, SOL_IP, MCAST_JOIN_GROUP, {gr_interface=" LO ", gr_group={sa_family=AF_INET, sin_port=htons(0), "
           "sin_addr=inet_addr(\"224.0.0.9\")}}, %zu)", udp, sizeof *group);
    expect(bind(udp, at_edge((short[]){AF_INET, 0x4241}, 4), 4), "bind(%d, {sa_family=AF_INET, sa_data=\"AB\"}, 4)", udp);
}

static void control_messages(void) {
    struct { size_t len; int level, type, data[4]; } control[] = {
        {CMSG_LEN(12), SOL_IP, IP_PKTINFO, {1, inet_addr("127.0.0.1"), inet_addr("127.0.0.2")}},
        {CMSG_LEN(16), SOL_IP, IP_TTL, {1, 2, 3, 4}},
    };
    expect(sendmsg(-1, edge(struct msghdr, .msg_control = at_edge(control, sizeof control), .msg_controllen = sizeof control), 0),
           "sendmsg(-1, {msg_name=NULL, msg_namelen=0, msg_iov=NULL, msg_iovlen=0, msg_control=[{cmsg_len=28, cmsg_level=SOL_IP, "
           "cmsg_type=IP_PKTINFO, cmsg_data={ipi_ifindex=" LO ", ipi_spec_dst=inet_addr(\"127.0.0.1\"), ipi_addr=inet_addr(\"127.0.0.2\")}}, "
           "{cmsg_len=32, cmsg_level=SOL_IP, cmsg_type=IP_TTL, cmsg_data=[1, 2, 3, 4]}], msg_controllen=64, msg_flags=0}, 0)");
}

static char message[256];
static size_t length;

static void add(const void *bytes, size_t size) {
    length = NLMSG_ALIGN(length);
    memcpy(message + length, bytes, size);
    length += size;
}

static void add_attribute(unsigned short type, const void *payload, size_t size) {
    add(&(struct rtattr){RTA_LENGTH(size), type}, 4);
    add(payload, size);
}

static void begin(const void *fixed, size_t size) {
    memset(message, 0, sizeof message);
    length = NLMSG_HDRLEN;
    add(fixed, size);
}

// Sends the message, whose body should be shown as `body`. Returns the expected text of the whole
// message.
#define send_message(socket, type, body) send_named(socket, type, #type, body)
static const char *send_named(int socket, int type, const char *name, const char *body) {
    static char shown[1024];
    memcpy(message, &(struct nlmsghdr){length, type, NLM_F_REQUEST, 7, 0}, NLMSG_HDRLEN);
    snprintf(shown, sizeof shown, "[{nlmsg_len=%zu, nlmsg_type=%s, nlmsg_flags=NLM_F_REQUEST, nlmsg_seq=7, nlmsg_pid=0}, %s]", length, name, body);
    expect(send(socket, at_edge(message, length), length, 0), "sendto(%d, %s, %zu, 0, NULL, 0)", socket, shown, length);
    return shown;
}

static void routing(void) {
    int route = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
    must(bind(route, (void *)&(struct sockaddr_nl){.nl_family = AF_NETLINK, .nl_pid = 77}, sizeof(struct sockaddr_nl)) == 0);

    // The kernel's error reply contains the whole request.
    begin(&(struct ifinfomsg){.ifi_index = 999}, sizeof(struct ifinfomsg));
    add_attribute(IFLA_ADDRESS, "\1\2\3\4\5\xfe", 6);
    add_attribute(IFLA_LINKINFO | NLA_F_NESTED, "\11\0\1\0veth\0\0\0", 12);
    add_attribute(IFLA_MTU, &(int){1280}, 4);
    const char *request = send_message(route, RTM_SETLINK,
        "{ifi_family=AF_UNSPEC, ifi_type=ARPHRD_NETROM, ifi_index=999, ifi_flags=0, ifi_change=0}, [[{nla_len=10, nla_type=IFLA_ADDRESS}, "
        "01:02:03:04:05:fe], [{nla_len=16, nla_type=NLA_F_NESTED|IFLA_LINKINFO}, [{nla_len=9, nla_type=IFLA_INFO_KIND}, \"veth\"]], "
        "[{nla_len=8, nla_type=IFLA_MTU}, 1280]]");
    char reply[512];
    expect(recv(route, reply, sizeof reply, 0),
           "recvfrom(%d, [{nlmsg_len=%zu, nlmsg_type=NLMSG_ERROR, nlmsg_flags=0, nlmsg_seq=7, nlmsg_pid=77}, {error=-ENODEV, msg=%s}], 512, 0, "
           "NULL, NULL)", route, length + 20, request);

    begin(&(struct ifaddrmsg){AF_INET6, 64, IFA_F_NODAD, RT_SCOPE_HOST, 1}, sizeof(struct ifaddrmsg));
    add_attribute(IFA_LOCAL, &in6addr_loopback, 16);
    add_attribute(IFA_ADDRESS, "abcd", 4);
    add_attribute(IFA_LABEL, "no end", 6);
    send_message(route, RTM_GETADDR,
        "{ifa_family=AF_INET6, ifa_prefixlen=64, ifa_flags=IFA_F_NODAD, ifa_scope=RT_SCOPE_HOST, ifa_index=" LO "}, "
        "[[{nla_len=20, nla_type=IFA_LOCAL}, inet_pton(AF_INET6, \"::1\")], [{nla_len=8, nla_type=IFA_ADDRESS}, \"\\x61\\x62\\x63\\x64\"], "
        "[{nla_len=10, nla_type=IFA_LABEL}, \"no end\"...]]");

    // The last attribute's length runs past the end of the message.
    begin(&(struct rtmsg){.rtm_family = AF_INET, .rtm_dst_len = 32, .rtm_table = RT_TABLE_MAIN}, sizeof(struct rtmsg));
    add_attribute(RTA_DST, "\177\0\0\5", 4);
    add_attribute(RTA_MULTIPATH, (int[]){16 | RTNH_F_ONLINK << 16, 1, 8 | RTA_GATEWAY << 16, inet_addr("127.0.0.6")}, 16);
    add((short[]){400, 999, 0x4241}, 6);
    send_message(route, RTM_GETROUTE,
        "{rtm_family=AF_INET, rtm_dst_len=32, rtm_src_len=0, rtm_tos=0, rtm_table=RT_TABLE_MAIN, rtm_protocol=RTPROT_UNSPEC, "
        "rtm_scope=RT_SCOPE_UNIVERSE, rtm_type=RTN_UNSPEC, rtm_flags=0}, [[{nla_len=8, nla_type=RTA_DST}, inet_addr(\"127.0.0.5\")], "
        "[{nla_len=20, nla_type=RTA_MULTIPATH}, [{rtnh_len=16, rtnh_flags=RTNH_F_ONLINK, rtnh_hops=0, rtnh_ifindex=" LO "}, "
        "[{nla_len=8, nla_type=RTA_GATEWAY}, inet_addr(\"127.0.0.6\")]]], [{nla_len=400, nla_type=0x3e7 /* RTA_??? */}, \"\\x41\\x42\"]]");

    begin(&(char){AF_PACKET}, 1);
    send_message(route, RTM_GETLINK, "{ifi_family=AF_PACKET, ...}");
}

int main(void) {
    must(unshare(CLONE_NEWNET) == 0);
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    interfaces(udp);
    options(udp);
    control_messages();
    routing();
}
