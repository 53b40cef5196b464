//! The commands and credentials of the control plane.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use ballast_lab::shell::Run;
use ballast_lab::tools::{self, COREDNS, ETCD, KUBERNETES};
use ballast_lab::{Host, Network, Node, Timings, paths, wait};

use crate::network::{control_plane_port, pod_subnet, service_subnet};
use crate::provisioner::PROVISIONER;
use crate::service::Service;

pub const API_PORT: u16 = 6443;
const ETCD_URL: &str = "http://127.0.0.1:2379";

/// For use inside the lab's network.
pub fn kubeconfig() -> PathBuf {
    folder().join("super-admin.conf")
}

pub fn pki(file: &str) -> String {
    folder().join("pki").join(file).display().to_string()
}

fn folder() -> PathBuf {
    paths::state().join("control-plane")
}

/// Writes the certificates, and kubeconfigs for the inside and for the loopback relay.
pub fn create_credentials(relay_port: u16) -> Result<()> {
    fs::create_dir_all(folder())?;
    let config = folder().join("kubeadm.yaml");
    let text = format!(
        include_str!("../../config/kubeadm.yaml"),
        address = Host::ControlPlane.address(),
        version = KUBERNETES.version,
        pki = pki(""),
        service_subnet = service_subnet(),
    );
    fs::write(&config, text)?;
    let phase = |words: [&str; 2]| {
        let mut command = kubernetes("kubeadm");
        command.args(["init", "phase"]).args(words).arg("--config").arg(&config);
        command
    };
    phase(["certs", "all"]).run()?;
    phase(["kubeconfig", "super-admin"]).arg("--kubeconfig-dir").arg(folder()).run()?;

    let inside = fs::read_to_string(kubeconfig())?;
    let relayed =
        inside.replace(&control_plane_port(API_PORT).to_string(), &format!("127.0.0.1:{relay_port}"));
    let mut file = fs::File::options().create_new(true).write(true).mode(0o600).open(paths::kubeconfig())?;
    Ok(file.write_all(relayed.as_bytes())?)
}

pub fn start_etcd(timings: Timings) -> Result<Service> {
    let mut command = Command::new(ETCD.program("etcd"));
    command.arg("--data-dir").arg(folder().join("etcd"));
    command.args(["--listen-client-urls", ETCD_URL, "--advertise-client-urls", ETCD_URL]);
    command.arg("--listen-peer-urls=http://127.0.0.1:2380");
    // As kubeadm does. It keeps the API server's caches of quiet resources current.
    command.arg("--experimental-watch-progress-notify-interval=5s");
    if timings == Timings::Quick {
        // Its data never outlives the machine, and the databases under test need the disk.
        command.arg("--unsafe-no-fsync");
    }
    start("etcd", command)
}

/// Starts the API server and the two programs that depend on it to hold their leader leases.
///
/// In a real outage those lose their leases and restart. Kept running, the controller manager would
/// come back with stale caches, call every node dead, and empty every Service.
pub fn start_api(timings: Timings) -> Result<Vec<Service>> {
    Ok(vec![
        start_api_server()?,
        start("kube-controller-manager", controller_manager(timings))?,
        start("kube-scheduler", api_client("kube-scheduler"))?,
    ])
}

/// Returns once it is ready.
fn start_api_server() -> Result<Service> {
    let mut command = kubernetes("kube-apiserver");
    command.args([
        format!("--etcd-servers={ETCD_URL}"),
        format!("--advertise-address={}", Host::ControlPlane.address()),
        format!("--secure-port={API_PORT}"),
        format!("--service-cluster-ip-range={}", service_subnet()),
        format!("--client-ca-file={}", pki("ca.crt")),
        format!("--tls-cert-file={}", pki("apiserver.crt")),
        format!("--tls-private-key-file={}", pki("apiserver.key")),
        format!("--service-account-key-file={}", pki("sa.pub")),
        format!("--service-account-signing-key-file={}", pki("sa.key")),
        format!("--kubelet-client-certificate={}", pki("apiserver-kubelet-client.crt")),
        format!("--kubelet-client-key={}", pki("apiserver-kubelet-client.key")),
    ]);
    command.args([
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--authorization-mode=Node,RBAC",
        "--allow-privileged=true",
        "--kubelet-preferred-address-types=InternalIP",
        // The cost estimate needs a newer etcd, and fills the log without one.
        "--feature-gates=MutatingAdmissionPolicy=true,SizeBasedListCostEstimate=false",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]);
    let service = start("kube-apiserver", command)?;
    wait::until("the API server", Duration::from_secs(120), || {
        kubectl().args(["get", "--raw=/readyz", "--request-timeout=5s"]).run()
    })?;
    Ok(service)
}

/// Creates the lab's own objects, and starts DNS and the client host's kube-proxy.
pub fn start_add_ons() -> Result<[Service; 2]> {
    let objects = folder().join("cluster.yaml");
    fs::write(&objects, format!(include_str!("../../config/cluster.yaml"), provisioner = PROVISIONER))?;
    kubectl().args(["create", "--validate=false", "--filename"]).arg(objects).run()?;
    Ok([start("coredns", coredns()?)?, start("client-kube-proxy", client_kube_proxy())?])
}

/// kube-proxy's arguments, which keep it from changing machine-wide settings.
pub fn kube_proxy_arguments(host: Host, identity: Node) -> [String; 8] {
    [
        format!("--kubeconfig={}", kubeconfig().display()),
        format!("--hostname-override={identity}"),
        format!("--bind-address={}", host.address()),
        format!("--cluster-cidr={}", pod_subnet()),
        "--oom-score-adj=0".into(),
        "--conntrack-max-per-core=0".into(),
        "--conntrack-tcp-timeout-established=0".into(),
        "--conntrack-tcp-timeout-close-wait=0".into(),
    ]
}

pub fn kubernetes(program: &str) -> Command {
    Command::new(KUBERNETES.program(program))
}

/// It borrows a node's name, since kube-proxy waits half a minute for a Node that does not exist.
fn client_kube_proxy() -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={}", paths::network_namespace(Host::Client).display()));
    command.arg(KUBERNETES.program("kube-proxy")).args(kube_proxy_arguments(Host::Client, Node::Node1));
    command
}

fn controller_manager(timings: Timings) -> Command {
    let mut command = api_client("kube-controller-manager");
    command.args([
        format!("--root-ca-file={}", pki("ca.crt")),
        format!("--service-account-private-key-file={}", pki("sa.key")),
        format!("--flex-volume-plugin-dir={}", folder().join("flex").display()),
    ]);
    if timings == Timings::Quick {
        command.args(["--node-monitor-grace-period=15s", "--node-monitor-period=1s"]);
    }
    // As in a large installation. At the default of 20, a fleet's endpoints would queue for minutes.
    command.args(["--kube-api-qps=200", "--kube-api-burst=400"]);
    command
}

fn coredns() -> Result<Command> {
    let corefile = folder().join("Corefile");
    let address = Host::ControlPlane.address();
    let text = format!(
        include_str!("../../config/Corefile"),
        address = address,
        domain = Network::domain(),
        kubeconfig = kubeconfig().display()
    );
    fs::write(&corefile, text)?;
    let mut command = Command::new(COREDNS.program("coredns"));
    command.arg("-conf").arg(corefile);
    Ok(command)
}

fn api_client(program: &str) -> Command {
    let mut command = kubernetes(program);
    // Streamed lists need a newer etcd.
    command.arg("--feature-gates=WatchListClient=false");
    command.arg("--kubeconfig").arg(kubeconfig()).args(["--leader-elect=false", "--secure-port=0"]);
    command
}

fn kubectl() -> Command {
    let mut command = tools::kubectl();
    command.env("KUBECONFIG", kubeconfig());
    command
}

fn start(name: &str, command: Command) -> Result<Service> {
    Service::start(command, &paths::logs().join(format!("{name}.log")))
}
